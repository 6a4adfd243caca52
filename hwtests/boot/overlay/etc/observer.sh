# Waits until the agent listens, then prints one "observed KEY=VALUE" line for each fact.
until [ -e /var/lib/wayside/address ]; do sleep 5; done
unit=wayside-agent.service
group=/sys/fs/cgroup/system.slice/$unit
pid=$(systemctl show --value -p MainPID $unit)
{
  systemctl show -p ActiveState -p NRestarts -p WatchdogUSec $unit
  sed -n 's/^\(CapEff\|NoNewPrivs\|Seccomp\):\s*/\1=/p' "/proc/$pid/status"
  echo "user=$(stat -c %U "/proc/$pid/fd")"
  echo "memory.max=$(cat $group/memory.max)"
  echo "cpu.max=$(cat $group/cpu.max)"
  echo "system=$(findmnt -N "$pid" -no VFS-OPTIONS / | cut -d, -f1)"
  echo "tokens=$(grep -rlE "wayside1\.[A-Za-z0-9_-]{60}" /boot/firmware /etc/wayside /var/lib/wayside /var/lib/cloud /var/log /var/tmp 2>/dev/null | wc -l)"
  echo "compiles=$(journalctl -u $unit | grep -c 'compiling the kernels')"
  sync
  echo "done=yes"
} | sed 's/^/observed /'
