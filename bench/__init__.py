"""Speed, as ratios to peers in one run. `python -m bench --help` lists the parts."""
