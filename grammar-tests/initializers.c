/* Designators, braces left out, overriding, strings, and lengths that the initialiser gives. */
struct point { int x, y; };
struct shape { char name[4]; struct point corners[2]; union { int sides; float radius; }; };

struct shape elided[] = {"tri", 1, 2, 3, 4, 3, {.corners[1].y = 7, 5}};
struct shape overridden = {.corners = {{1, 2}, {3, 4}}, .corners[0] = {9}, .sides = 4, .radius = 1};
int ranged[] = {[1 ... 3] = 5, 6};
char exact[3] = "abc", braced[] = {"de" "f"};
struct point *literal = &(struct point){.y = 1};
struct { int count; short items[]; } flexible = {2, {10, 20}};
static const int base = 4;
static const struct point origin[] = {{1, 2}};
int derived = base * origin[0].y, *address = &ranged[2];

int automatic(struct point p)
{
    struct shape s = {.corners = {p, {p.y}}};
    int scalar = {3};
    return ((int[]){1, scalar})[s.sides];
}
