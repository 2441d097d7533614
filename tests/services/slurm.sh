#!/bin/bash
# usage (root): slurm.sh start|stop DIR ; then: export SLURM_CONF=DIR/slurm.conf
set -e; D=$2; H=$(hostname -s); export SLURM_CONF=$D/slurm.conf
if [ "$1" = stop ]; then
  scancel -u root || true
  for i in $(seq 60); do [ -z "$(squeue -h)" ] && break; sleep .5; done
  for p in slurmd slurmctld munged; do
    [ -s "$D/$p.pid" ] || continue; pid=$(cat "$D/$p.pid"); kill "$pid" || continue
    for i in $(seq 50); do kill -0 "$pid" 2>/dev/null || break; sleep .1; done
  done; exit 0
fi
[ "$(getent ahostsv4 "$(hostname)" | awk 'NR==1{print $1}')" = 127.0.0.1 ] || { echo "hostname must resolve to 127.0.0.1: Slurm binds to it" >&2; exit 1; }
mkdir -p "$D"/{state,spool}; chmod 755 "$D"
cat > "$D/slurm.conf" <<C
ClusterName=test
SlurmctldHost=$H(127.0.0.1)
SlurmUser=root
AuthInfo=socket=$D/munge.sock,cred_expire=10
CommunicationParameters=NoCtldInAddrAny,NoInAddrAny
StateSaveLocation=$D/state
SlurmdSpoolDir=$D/spool
SlurmctldPidFile=$D/slurmctld.pid
SlurmdPidFile=$D/slurmd.pid
SlurmctldLogFile=$D/slurmctld.log
SlurmdLogFile=$D/slurmd.log
ProctrackType=proctrack/linuxproc
TaskPlugin=task/none
MpiDefault=none
MailProg=/bin/true
SelectType=select/cons_tres
SelectTypeParameters=CR_CPU
SlurmdParameters=config_overrides
SchedulerParameters=batch_sched_delay=0,sched_interval=1,max_array_tasks=4
PreemptType=preempt/partition_prio
PreemptMode=REQUEUE
KillWait=5
NodeName=$H NodeAddr=127.0.0.1 CPUs=8 RealMemory=8000
PartitionName=debug Nodes=ALL Default=YES State=UP
PartitionName=urgent Nodes=ALL PriorityTier=2 State=UP
C
(umask 077; head -c 128 /dev/urandom > "$D/munge.key")
munged --key-file="$D/munge.key" --socket="$D/munge.sock" --pid-file="$D/munged.pid" --log-file="$D/munged.log" --seed-file="$D/munge.seed"
slurmctld; slurmd
for i in $(seq 100); do [ "$(sinfo -h -o %T)" = idle ] && exit 0; sleep .2; done; exit 1
