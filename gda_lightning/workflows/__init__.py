"""One plain function per command, and the steps that join the parts."""
