/* flags: -std=c2x -U__STDC_VERSION__ -D__STDC_VERSION__=202311L */
/* Keywords, attributes and forms that C23 added. */
enum level : unsigned char { QUIET, LOUD = 0b1000'0000 };
constexpr int width = 1'000;
static_assert(width == 1000);
[[noreturn]] void stop();

bool modern([[maybe_unused]] int, enum level level)
{
    auto half = width / 2.0;
    typeof_unqual(width) cells[width] = {};
    int *none = nullptr;
    switch (level) {
    case QUIET:
        [[fallthrough]];
    default:
        int declared = half;
    end:
    }
    return none != cells && true;
}
