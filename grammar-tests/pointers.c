/* Arrays decay, indices are scaled, and `&*p` is `p`. */
struct node { int key; struct node *next; double weights[3]; };
int table[4][5];
unsigned long old_offsetof = (unsigned long)&((struct node *)0)->weights[2];

long walk(struct node *list, int *p, int i, void *raw)
{
    int (*row)[5] = table + 1;
    p = &table[i][2];
    p = &*p - i;
    i[p] = (*row)[1];
    raw += 3;
    list->next->weights[i] = list != 0;
    return p - table[0];
}
