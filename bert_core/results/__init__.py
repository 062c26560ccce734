"""The models of what each stage counts and measures. A manifest stores their dump as its `counters`."""
