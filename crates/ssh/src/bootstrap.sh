# shellcheck shell=sh
# Runs on the host: starts the cached program, or receives it first.
#
# It is sent as one line in single quotes, through a login shell of any kind. So each command ends
# in a semicolon, and none holds a single quote, a backslash or an exclamation mark. All that
# varies arrives on standard input.
say() { echo; echo "brine-ssh/1 $*"; };
fail() { say "failed $*"; exit 1; };
read -r sum && read -r size && read -r parent && read -r reuse || exit 1;

folder=$parent/brine-ssh-$(id -u);
[ -d "$folder" ] || (umask 077; mkdir -p -- "$folder") || fail "cannot create $folder";
# Checked from inside, so that nobody can swap the folder afterwards.
CDPATH="" cd -- "$folder" || fail "cannot enter $folder";
# shellcheck disable=SC3067 # dash, ash, bash and ksh all have -O.
case $([ -L "$folder" ] || { [ -O . ] && ls -ld .; }) in
    drwx--[-S]---*) ;;
    *) fail "$folder is not a private folder of this user";;
esac;

program=./brine-remote-$sum;
if [ "$reuse" = yes ] && [ -x "$program" ]; then say cached; exec "$program"; fi;

say "needs $(uname -sm)";
read -r _ || exit 1;
part=$(mktemp ./brine-remote-part.XXXXXX) || fail "cannot write in $folder";
head -c "$size" >"$part" || { rm -f "$part"; fail "cannot store the program in $folder"; };
case $(sha256sum <"$part") in
    "$sum "*) ;;
    *) rm -f "$part"; fail "sha256sum does not confirm the copy of the program";;
esac;
{ chmod 700 "$part" && mv -f "$part" "$program"; } || fail "cannot store the program in $folder";
find . -maxdepth 1 -name "brine-remote-*" -mtime +7 -exec rm -f {} +;
say stored;
exec "$program";
