#version 450
// Each pixel gets the x of its centre.
layout(location = 0) out float value;
void main() { value = gl_FragCoord.x; }
