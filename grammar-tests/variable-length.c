/* A length is computed once, where its type is declared. */
unsigned long grid(int n, int m, double a[n][m + 1])
{
    typedef int row[m];
    row local[n];
    m = 0;
    local[1][2] = a[3][4];
    return sizeof local + sizeof(char[n]);
}
