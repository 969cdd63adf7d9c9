#version 450
#include "head.comp"
void main() { if (INDEX < KX) data_d[INDEX] = data_a[INDEX] > 0.0 ? data_a[INDEX] : 0.0; }
