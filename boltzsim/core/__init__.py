"""What every call shares: errors, argument checks, limits, seeds, threads, time, results and files."""
