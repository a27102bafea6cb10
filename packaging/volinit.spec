# scripts/package defines `version` and `tree`, the directory that has the files.
Name: volinit
Version: %{version}
Release: 1
Summary: Gives a cloud machine its data volume at boot
License: MIT OR Apache-2.0
AutoReqProv: no
Recommends: e2fsprogs
Suggests: cryptsetup
Suggests: xfsprogs

# The binary is static and already stripped, and may be for another architecture.
%global __os_install_post %{nil}
%global debug_package %{nil}
%global _build_id_links none

%description
volinit finds the machine's tagged volume, attaches it, formats it only if it
is blank, mounts it and hands off. Installing the package changes nothing about
how the machine boots until volinit is configured.

%install
cp -a %{tree}/usr %{buildroot}/
rm -r %{buildroot}/usr/share/initramfs-tools
mv %{buildroot}/usr/share/zsh/vendor-completions %{buildroot}/usr/share/zsh/site-functions

# In Lua, so that the package needs no shell. The argument counts the versions that will remain.
%preun -p <lua>
if tonumber(arg[2]) == 0 then
    os.execute("/usr/lib/dracut/modules.d/90volinit/before-removal.sh")
end

%files
%defattr(-,root,root,-)
/usr/bin/volinit
/usr/lib/dracut/modules.d/90volinit
/usr/share/bash-completion/completions/*
/usr/share/fish/vendor_completions.d/*
/usr/share/zsh/site-functions/*
/usr/share/volinit
%doc /usr/share/doc/volinit
%doc /usr/share/man/man8/*
