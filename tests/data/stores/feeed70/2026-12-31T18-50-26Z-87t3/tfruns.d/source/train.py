from tfruns_py import flags, log_eval, log_metrics, log_properties

FLAGS = flags(lr=0.01, layers=[64, 32], fail=False, hang=False)
for loss in (0.9, 0.2, 0.6):
    log_metrics(loss=loss)
if FLAGS.fail:
    raise ValueError("diverged")
if FLAGS.hang:
    print("hanging", flush=True)
    input()
log_eval(acc=0.1 + 0.2)
log_properties(data="digits")
with open("weights.txt", "w") as weights:
    weights.write(str(FLAGS.lr))
print("done")
