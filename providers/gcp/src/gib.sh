# shellcheck shell=bash
# NCCL needs Google's gIB plugin to use RoCE. 

# This is the version that Cluster Toolkit runs. With no pin, a node that joined a pool later could
# get another plugin than its peers.
install_gib() {
  local keyring=/etc/apt/nccl-gib.gpg version=1.1.0
  # The first build for Arm that Google names is a later one.
  [[ $(uname -m) != aarch64 ]] || version='1.1.2*'
  curl -fsSL https://packages.cloud.google.com/apt/doc/apt-key.gpg -o "$keyring.download" || return
  gpg --batch --yes --dearmor -o "$keyring" "$keyring.download" || return
  echo "deb [signed-by=$keyring] https://packages.cloud.google.com/apt gpudirect-gib-apt main" \
    >/etc/apt/sources.list.d/nccl-gib.list
  apt-get -o DPkg::Lock::Timeout=600 update || true
  apt-get -o DPkg::Lock::Timeout=600 install --yes "nccl-gib=$version"
}

if [[ -e /usr/local/gib/scripts/set_nccl_env.sh ]]; then
  exit 0
fi
if ! command -v apt-get >/dev/null; then
  echo "gpuform: skipped nccl-gib, which it installs only with apt."
  exit 0
fi
export DEBIAN_FRONTEND=noninteractive
retry install_gib
