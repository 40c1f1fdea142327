"""One function for each command but `study`, and the steps that join the parts."""
