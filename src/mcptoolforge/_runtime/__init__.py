"""Running user code for one call: context, dependencies, threads and questions."""
