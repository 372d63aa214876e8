"""Modification times that the checkpoint and sandbox services agree on, in nanoseconds."""

# The time of a file that must be built again: 2 January 1980. Zip files can hold no earlier day in every time zone,
# and make takes zero to mean a missing file.
LONG_AGO = 315_619_200 * 10**9
# Between two times that only have to be in order. Some tools and file systems keep nothing finer.
GAP = 1000
