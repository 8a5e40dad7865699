"""One module for each subcommand of `robustasm`."""
