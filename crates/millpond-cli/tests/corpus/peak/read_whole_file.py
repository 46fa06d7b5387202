"""A script splits all of its input at once, and ends soon after."""

import time

text = "some words on a line\n" * 500_000
words = text.split()  # blamed
count = len(set(words))
del words
time.sleep(0.3)
