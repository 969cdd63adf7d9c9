// Stands in for glslc, and writes its arguments to the file after -o, each followed by a zero byte.
// ggml's generator starts it 2,000 times and with no shell, so it is a program and not a script.
#include <stdio.h>
#include <string.h>

int main(int count, char **arguments) {
    FILE *output = NULL;
    for (int i = 1; !output && i + 1 < count; i++)
        if (!strcmp(arguments[i], "-o")) output = fopen(arguments[i + 1], "wb");
    if (!output) return 1;
    for (int i = 1; i < count; i++) fwrite(arguments[i], strlen(arguments[i]) + 1, 1, output);
    return ferror(output) || fclose(output);
}
