/* Each effect is an instruction, in gcc's order; a value that a later call could change is kept first. */
int f(int), g(int, int), global, array[8];

int order(int i, int *p)
{
    array[i++] = f(1);
    g(f(2), global);
    i = global - f(3);
    i = global + f(4);
    global += f(5);
    i = *p = 6;
    array[global] = f(7);
    return i--, --i;
}
