"""Just enough reading of C++ to find includes, declarations and op bindings without a compiler."""
