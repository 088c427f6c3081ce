#!/bin/sh
# Usage: build.sh BINARY FOLDER. Makes a .deb of the binary in the folder, and prints its path.
set -eu
umask 022
binary=$1
here=$(dirname "$0")
project=$here/../..
root=$(mktemp -d)
trap 'rm -rf "$root"' EXIT
chmod 755 "$root"

# Writes standard input to this path in the package.
put() { install -D -m "${2:-644}" /dev/stdin "$root/$1"; }
# Runs a command, and fails if it does, which a pipe would not.
put_output() {
    path=$1
    shift
    mkdir -p "$(dirname "$root/$path")"
    "$@" > "$root/$path"
}

install -D -s "$binary" "$root/usr/bin/edge-limiter"
put lib/systemd/system/edge-limiter.service < "$here/../edge-limiter.service"
put etc/logrotate.d/edge-limiter < "$here/logrotate"
put etc/edge-limiter/environment 600 < /dev/null
{ cat "$project/userspace/cli/src/init.yaml"; printf '\nuser: edge-limiter\n'; } | put etc/edge-limiter/edge-limiter.yaml
put_output usr/share/edge-limiter/schema.json "$binary" schema
put_output usr/share/bash-completion/completions/edge-limiter "$binary" completions bash
put_output usr/share/zsh/vendor-completions/_edge-limiter "$binary" completions zsh
put_output usr/share/fish/vendor_completions.d/edge-limiter.fish "$binary" completions fish
mkdir -p "$root/usr/share/man/man1" "$root/usr/share/doc/edge-limiter"
"$binary" man "$root/usr/share/man/man1"
gzip -9n "$root"/usr/share/man/man1/*
cp -r "$project/README.md" "$project/docs" "$project/examples" "$root/usr/share/doc/edge-limiter"
cat "$project"/LICENSE-* | put usr/share/doc/edge-limiter/copyright

version=$("$binary" --version | cut -d ' ' -f 2)
architecture=$(dpkg --print-architecture)
libc=$(objdump -T "$binary" | grep -o 'GLIBC_[0-9.]*' | cut -d _ -f 2 | sort -V | tail -n 1)
(cd "$root" && find etc -type f -printf '/%p\n') | put DEBIAN/conffiles
for script in postinst prerm postrm; do put "DEBIAN/$script" 755 < "$here/$script"; done
put DEBIAN/control <<END
Package: edge-limiter
Version: $version
Architecture: $architecture
Maintainer: The edge-limiter maintainers
Section: net
Priority: optional
Installed-Size: $(du -sk "$root" | cut -f 1)
Depends: libc6 (>= $libc), libgcc-s1, passwd
Recommends: ca-certificates
Description: flood protection, rate limits and quotas for an API
 An XDP program drops packet floods. Behind it a gateway verifies tokens,
 enforces each user's and org's limits, and hands abusers back to the kernel.
END

package=$2/edge-limiter_${version}_$architecture.deb
mkdir -p "$2"
dpkg-deb --root-owner-group -Zgzip --build "$root" "$package" > /dev/null
echo "$package"
