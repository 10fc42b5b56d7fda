# Completion for chidorictl.
function __chidorictl_complete
    set -l program (commandline -opc)[1]
    set program (string replace -r '^~/' "$HOME/" -- $program)
    type -q $program; or return
    set -l lines ($program __complete (commandline -pc | string collect) 2>/dev/null </dev/null)
    set -l flag (string match -r -- '^--[^=]*=' (commandline -tc))
    set -l typed (string replace -r -- '^--[^=]*=' '' (commandline -tc))
    set -l found $lines[2..-1]
    switch "$lines[1]"
        case files
            set found (__fish_complete_path "$typed")
        case folders
            set found (__fish_complete_directories "$typed")
    end
    string join \n -- "$flag"$found
end
complete -c chidorictl --no-files --keep-order --arguments '(__chidorictl_complete)'
