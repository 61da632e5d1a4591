# shellcheck shell=bash disable=SC2034,SC2154
# What gpuform's agent has to know of Azure.

local_disk_model='Microsoft NVMe Direct Disk( v2)?'
way_out_url=http://packages.microsoft.com

fetch_notice() {
  ask_metadata '/metadata/instance/compute/userData?api-version=2021-01-01&format=text' -H Metadata:true | base64 -d
}

nfs_options=vers=4,minorversion=1,sec=sys,nconnect=4,hard

# Microsoft puts the client's version in the package's name, and the kernel's in its version.
install_lustre() {
  local codename package
  codename=$(os_release VERSION_CODENAME)
  add_repository amlfs https://packages.microsoft.com/keys/microsoft.asc \
    "https://packages.microsoft.com/repos/amlfs-$codename $codename main" || return
  package=$(apt-cache search --names-only '^amlfs-lustre-client-[0-9]' | cut -d' ' -f1 | sort -V | tail -n 1)
  install_packages "$package=$(uname -r)" ||
    install_packages "linux-headers-$(uname -r)" "${package/client-/client-dkms-}"
}

# Mounts the container whose URL is $1 on $2, in the mode $3. The provider sets `identity`.
# Unless its cache is given a size, in MB, blobfuse2 takes most of the node's memory.
mount_bucket() {
  local name=${1#az://} flags=(--allow-other --block-cache --block-cache-pool-size=8192)
  [[ $3 == rw ]] || flags+=(--read-only)
  if ! type -P blobfuse2; then
    download "https://packages.microsoft.com/config/ubuntu/$(os_release VERSION_ID)/packages-microsoft-prod.deb" >"$state/microsoft.deb" &&
      install_packages "$state/microsoft.deb" && install_packages fuse3 blobfuse2 || return
  fi
  AZURE_STORAGE_ACCOUNT=${name%/*} AZURE_STORAGE_AUTH_TYPE=msi AZURE_STORAGE_IDENTITY_RESOURCE_ID=$identity \
    detached blobfuse2 mount "$2" "--container-name=${name#*/}" "${flags[@]}"
}

# Prints the secret whose URL is $1.
read_secret() {
  local token path=${1#https://*/}
  if ! token=$(ask_metadata /metadata/identity/oauth2/token -G -H Metadata:true -d api-version=2018-02-01 \
    -d resource=https://vault.azure.net --data-urlencode "msi_res_id=$identity" | field access_token); then
    echo "the node has no identity" >&2
    return 1
  fi
  echo "header = \"authorization: Bearer $token\"" | ask_store "${1%"/$path"}" "/$path?api-version=7.4" | field value
}

# The answer has the events of the scale set's other members too. A Freeze only pauses a node.
read_warnings() {
  local name
  name=$(ask_metadata '/metadata/instance/compute/name?api-version=2021-01-01&format=text' -H Metadata:true) || return
  ask_metadata '/metadata/scheduledevents?api-version=2020-07-01' -H Metadata:true | json_objects | grep -iF "\"$name\"" | while read -r event; do
    case $(json_text EventType "$event") in
      Preempt) echo "spot $(json_text EventId "$event") $(json_text NotBefore "$event")" ;;
      Reboot | Redeploy | Terminate) echo "maintenance $(json_text EventId "$event") $(json_text NotBefore "$event")" ;;
    esac
  done
}
