/* A function that the compiler accepts and we do not is opaque; its neighbours are not affected. */
int outer(int n)
{
    int inner(int m) { return m + n; }
    return inner(1);
}

int caller(void) { return outer(2); }
