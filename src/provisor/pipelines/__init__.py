"""From a manifest to a graph of jobs, and from that to the files of each CI system."""
