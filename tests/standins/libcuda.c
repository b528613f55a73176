/* cuda-bindings resolves every driver function through this one, so the others can be written in Python. */
void *(*standin_lookup)(const char *name);

int cuGetProcAddress_v2(const char *name, void **function, int version, unsigned long long flags, int *status) {
    *function = standin_lookup(name);
    return 0;
}
