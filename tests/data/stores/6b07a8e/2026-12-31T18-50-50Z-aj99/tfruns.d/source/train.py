import argparse, os, time

parser = argparse.ArgumentParser()
parser.add_argument("--gain", type=int, default=1)
parser.add_argument("--epochs", type=int, default=2)
parser.add_argument("--fresh", action="store_true")
args = parser.parse_args()
done = int(open("done.txt").read()) if os.path.exists("done.txt") and not args.fresh else 0
for epoch in range(done + 1, args.epochs + 1):
    print(f"epoch {epoch} loss {1 / epoch:.2f} val_acc {epoch * args.gain / 100:.2f}", flush=True)
    open("done.txt", "w").write(str(epoch))
    time.sleep(200 * (args.gain == 0 and epoch == 3))  # until it is pruned
