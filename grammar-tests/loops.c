/* Every loop is one region, with the effects of its condition in its head. */
int next(void);

void loops(int n)
{
    for (int i = 0, j = n; i < j; i++, j--)
        if (i == 3)
            continue;
    while (next())
        n++;
    do {
        if (n > 9)
            break;
    } while (--n);
    for (;;)
        ;
}
