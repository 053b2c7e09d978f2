# The image's defaults. Flags and NEARSHARD_ variables beat them, or mount a file over this one.
# The disk tier is in /var/cache/nearshard, and the admin listener on the container's loopback.
listen: 0.0.0.0:8470
