#version 450
#include "rte.comp"
#include "head.comp"
void main() { if (INDEX < KX) data_d[INDEX] = -data_a[INDEX]; }
