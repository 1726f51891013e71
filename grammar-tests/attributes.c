/* Cleanups run on every way out; aliases and asm labels name one function; constructors are ordered. */
void release(int *held);
_Noreturn void stop(void);
int real(void) { return 1; }
int aliased(void) __attribute__((alias("real")));
int renamed(void) __asm__("real");
__attribute__((constructor)) static void second(void) {}
__attribute__((constructor(200))) static void first(void) {}
__attribute__((destructor)) static void last(void) {}

int guarded(int n)
{
    while (n) {
        int held __attribute__((cleanup(release))) = aliased();
        if (held == 1)
            break;
        if (held == 2)
            return held + renamed();
        if (held == 3)
            goto failed;
    }
    return 0;
failed:
    stop();
}
