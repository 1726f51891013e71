/* `&&`, `||` and `?:` are values unless an arm has effects. */
int f(void);

int conditions(int a, double *p)
{
    int pure = a && *p || !p;
    int effect = a || f();
    a && f();
    0 && f();
    a = a ? f() : 2;
    if (f() > 1)
        return pure ? 1u : -1;
    return effect ?: sizeof(f());
}
