#!/bin/sh
# Makes this machine's LXD answer Hostler. If a step fails, the check-in reports no containers.
set -eu
PATH=$PATH:/snap/bin
state=${HOSTLER_AGENT_ROOT:-}/var/lib
if ! command -v lxd >/dev/null; then
    if command -v snap >/dev/null; then
        snap install lxd
    else
        apt-get update -q
        DEBIAN_FRONTEND=noninteractive apt-get install -qy lxd
    fi
fi
lxd waitready --timeout 300
[ -n "$(lxc storage list --format csv)" ] || lxd init --auto
[ -n "$(lxc config get core.https_address)" ] || lxc config set core.https_address :@PORT@
cat >"$state/hostler-client.crt" <<'END'
@CERTIFICATE@
END
# A second run finds it trusted already.
[ -e "$state/hostler-lxd.json" ] || lxc config trust add "$state/hostler-client.crt"
lxc query /1.0 >"$state/hostler-lxd.new"
mv "$state/hostler-lxd.new" "$state/hostler-lxd.json"
