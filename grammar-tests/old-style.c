/* flags: -std=c89 */
/* Implicit int, implicit declarations, and definitions whose arguments arrive promoted. */
static count;
int restrict, inline;

scale(x, c, n)
    float x;
    char c;
{
    return x * c + n;
}

main()
{
    register i = undeclared(1.5f, (char)count);
    char *text = malloc(strlen("known to the compiler"));
    scale(2.0, 'a', i);
}
