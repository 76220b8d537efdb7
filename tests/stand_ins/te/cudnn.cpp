// A library that the stand-in for Transformer Engine needs, and that lies outside the loader's path.
extern "C" unsigned long cudnnGetVersion() { return 91902; }
