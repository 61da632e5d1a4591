#!/bin/bash
# Installs the agent. Google runs this at every boot, so what a notice has changed is kept. gpuform
# puts a text in base64 in the place of each name that is between two @ signs.
mkdir -p /etc/gpuform /etc/profile.d /var/lib/gpuform /var/log/gpuform /run/gpuform
base64 -d <<<'@AGENT@' | gzip -d >/etc/gpuform/agent.new
mv /etc/gpuform/agent.new /etc/gpuform/agent
base64 -d <<<'@MACHINE@' >/etc/gpuform/machine
base64 -d <<<'@PROFILE@' >/etc/profile.d/gpuform.sh
if [[ ! -e /var/lib/gpuform/settings ]]; then
  base64 -d <<<'@GRANTED@' >/var/lib/gpuform/granted
  base64 -d <<<'@SETTINGS@' >/var/lib/gpuform/settings
fi
bash /etc/gpuform/agent await_way_out
# The startup script may use the disks.
bash /etc/gpuform/agent update_mounts
printf '%s\n' '[Unit]' After=cloud-init.service '[Service]' Restart=always RestartSec=10 Environment=HOME=/root \
  'ExecStart=/bin/bash /etc/gpuform/agent watch_node' '[Install]' WantedBy=multi-user.target \
  >/etc/systemd/system/gpuform-agent.service
systemctl enable gpuform-agent
systemctl start --no-block gpuform-agent
