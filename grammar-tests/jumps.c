/* A switch that jumps into a loop, case ranges, goto, and computed goto. */
int duff(char n, int total)
{
    switch (n) {
    case 0:
        do {
            total++;
        case 1 ... 3:
            total += 2;
        } while (total < 10);
        break;
    default:
        goto out;
    }
out:
    return total;
}

int threaded(int op)
{
    static void *const targets[] = {&&add, &&stop};
    goto *targets[op];
add:
    op++;
stop:
    return op;
}
