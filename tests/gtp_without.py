"""`gtp_without.py COMMAND,COMMAND PROGRAM ...` runs a GTP engine as if it lacked those commands."""

import subprocess
import sys

hidden = sys.argv[1].split(",")
engine = subprocess.Popen(sys.argv[2:], stdin=subprocess.PIPE, text=True)
for line in sys.stdin:
    words = ["unheard_of" if word in hidden else word for word in line.split()]
    print(*words, file=engine.stdin, flush=True)
engine.stdin.close()
engine.wait()
