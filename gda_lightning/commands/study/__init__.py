"""`gda study`: plans trials, runs each as an ordinary `gda train`, and compares their scores.

An arm is a set of keys, a baseline is an arm without synthetic images, and a trial is one arm at
one seed and fold. Stored results and folders call trials "cells". Start at `command.py`.
"""
