"""The command line: parse, call, print. Commands import heavy modules late, so that --help is instant."""
