#!/usr/bin/env bash
# Tries this machine's card in under eight minutes, the most important things first.
#
#   ./run [--small] [FOLDER]
#
# Each step writes its file in FOLDER (default: results) as it goes, and adds a line to summary.txt, so whatever ends the
# run keeps what came before. --small is a rehearsal at the smallest sizes, for a software driver. PYTHON names the
# Python that has PyTorch, transformers and PEFT.
set -uo pipefail

readonly LIMIT_SECONDS=465
here=$(dirname "$(realpath "$0")")
small=false
if [[ ${1:-} == --small ]]; then
  small=true
  shift
fi
mkdir -p "${1:-results}" && results=$(realpath "${1:-results}") || exit 2
python=${PYTHON:-python3}
work=$(mktemp -d) || exit 2
trap 'rm -rf "$work"' EXIT
export XDG_CACHE_HOME=$work/cache HF_HUB_OFFLINE=1 PYTHONUNBUFFERED=1

# Some clusters mount NVIDIA's driver under /usr/local/nvidia.
export LD_LIBRARY_PATH=${LD_LIBRARY_PATH:+$LD_LIBRARY_PATH:}$here/lib:/usr/local/nvidia/lib64
export XDG_DATA_DIRS=${XDG_DATA_DIRS:-/usr/local/share:/usr/share}:/usr/local/nvidia/share:$work
export __EGL_VENDOR_LIBRARY_DIRS=/etc/glvnd/egl_vendor.d:/usr/share/glvnd/egl_vendor.d:/usr/local/nvidia/share/glvnd/egl_vendor.d

# Containers often have the driver's libraries without the file that names them.
if [[ -e /dev/nvidiactl ]] && ! ls {/etc,/usr/share,/usr/local/share,/usr/local/nvidia/share}/vulkan/icd.d 2>/dev/null | grep -q nvidia; then
  mkdir -p "$work/vulkan/icd.d"
  echo '{"file_format_version": "1.0.0", "ICD": {"library_path": "libGLX_nvidia.so.0", "api_version": "1.3.0"}}' \
    >"$work/vulkan/icd.d/nvidia_icd.json"
fi

failed=0

# step NAME SECONDS COMMAND...: runs the command for at most that long, or for as long as is left.
step() {
  local name=$1 seconds=$2 started=$SECONDS status=124 outcome
  shift 2
  seconds=$((seconds < LIMIT_SECONDS - started ? seconds : LIMIT_SECONDS - started))
  if ((seconds > 5)); then
    echo "\$ $*" >>"$results/$name.txt"
    timeout --kill-after 5 "$seconds" "$@" >>"$results/$name.txt" 2>&1
    status=$?
  fi
  case $status in
    0) outcome=passed ;;
    124) outcome="OUT OF TIME" ;;
    *) outcome="FAILED with status $status" ;;
  esac
  ((status == 0)) || failed=1
  printf '%-10s %4d s  %s\n' "$name" $((SECONDS - started)) "$outcome" | tee -a "$results/summary.txt"
  return $status
}

if $small; then
  tests=(gpu::fill gpu::copy)
  executor_tests=(self_check)
  job=(--job tiny --cpu --no-software)
  profile=(--model smollm2-135m --max-length 16 --compile-only)
else
  # The tests under mixed:: read fixtures, and those under cpu:: and agree:: add nothing about the card.
  tests=(--skip mixed:: --skip cpu:: --skip agree::)
  executor_tests=(--test-threads 1)
  job=(--job llama-3.2-1b --gpu)
  profile=(--model llama-3.2-1b --batch 4 --max-length 2048 --steps 3)
fi

step devices 15 "$here/willfit" devices
# After a crash of the driver, the next start leaves out the kernels that caused it.
for _ in 1 2 3; do
  step doctor 150 "$here/willfit" doctor --device gpu
  case $? in
    101 | 134 | 135 | 139) ;; # a panic, SIGABRT, SIGBUS or SIGSEGV
    *) break ;;
  esac
done
step kernels 110 "$here/ops" "${tests[@]}"
step peft 190 "$python" "$here/bench.py" "$here/willfit" "${job[@]}" --rounds 1 --steps 4
step profile 60 "$here/willfit" bench --device gpu "${profile[@]}"
step executor 40 "$here/executor" "${executor_tests[@]}"
exit $failed
