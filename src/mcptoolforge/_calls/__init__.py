"""One call, and running the user's code for it: context, dependencies, threads and limits."""
