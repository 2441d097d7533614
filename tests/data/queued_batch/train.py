import argparse

from tfruns_py import log_eval

parser = argparse.ArgumentParser()
parser.add_argument("--x", type=int, default=0)
parser.add_argument("--api-key", default="")
parser.add_argument("--password", default="")
args = parser.parse_args()
with open("model.txt", "w") as file:
    file.write("weights")
log_eval(square=args.x**2, letters=len(args.api_key + args.password))
