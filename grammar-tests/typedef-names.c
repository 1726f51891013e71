/* A name is a type or a variable by its scope alone. */
typedef int T;
typedef T (*handler)(T);

T (*pick(int which))(T);

int ambiguous(int a, handler h)
{
    T * b;
    a = (T)-1;
    {
        int T = 2;
        T * a;
        a = (T)-1;
    }
    for (long T = 0; T < 1; T++)
        ;
T:  b = &a;
    return (*h)(sizeof(T)) + pick(0)(*b);
}
