r"""`tapdeck completion`, and the answers that its scripts get when the user presses Tab.

How it works. On Tab, the script runs `tapdeck` with `_TAPDECK_COMPLETE` set and the command line in
`COMP_LINE`. Click finds the parameter under the cursor and asks its type for suggestions (see
`value_types.py`). Each is printed as a line of three fields with tabs between them:

    COMP_LINE     tapdeck timeline ref
    the answer    plain   refund test   (a description, if there is one)
                  file    ref           which asks the shell to offer files too

The scripts are ours, because click's own cannot carry a tape's name, which may come from a
stranger's file: its bash script inserts a name unquoted, and its fish script cuts it at a comma.
zsh and fish quote what they insert. For bash we do it here, so the line above has `refund\ test`.
"""

import glob
import os
import re
from collections.abc import Iterator
from pathlib import Path

import click
from click.shell_completion import (
    CompletionItem,
    ShellComplete,
    add_completion_class,
    split_arg_string,
)

_BASH = r"""%(complete_func)s() {
    local type value description
    COMPREPLY=()
    while IFS=$'\t' read -r type value description; do
        case $type in
            plain) COMPREPLY+=("$value") ;;
            folder) COMPREPLY+=("$value"); compopt -o nospace ;;
            file | dir) compopt -o default ;;
        esac
    done < <(env COMP_LINE="${COMP_LINE:0:COMP_POINT}" COMP_WORD="$2" \
        %(complete_var)s=bash_complete "${1/#\~/$HOME}" 2>/dev/null)
}
complete -F %(complete_func)s %(prog_name)s
"""

_ZSH = r"""#compdef %(prog_name)s

%(complete_func)s() {
    local line files result=1
    local -a fields described
    for line in "${(@f)$(env COMP_LINE="${(j: :)words[1,CURRENT]}" \
        %(complete_var)s=zsh_complete "${${(Q)words[1]}/#\~/$HOME}" 2>/dev/null)}"; do
        fields=("${(@ps:\t:)line}")
        case $fields[1] in
            plain) described+=("$fields[2]${fields[3]:+:$fields[3]}") ;;
            file | dir) files=1 ;;
        esac
    done
    compset -P 1 '--[^=]#='
    _describe -V value described && result=0
    [[ -n $files ]] && _files && result=0
    return result
}

if [[ $zsh_eval_context[-1] == loadautofunc ]]; then
    %(complete_func)s "$@"
else
    compdef %(complete_func)s %(prog_name)s
fi
"""

_FISH = r"""function %(complete_func)s
    set -l line (commandline --current-process --cut-at-cursor | string collect)
    set -l program (commandline --current-process --tokenize)[1]
    set -l flag (commandline --current-token | string match --regex -- '^--[a-z-]+=')
    env COMP_LINE="$line" %(complete_var)s=fish_complete \
        (string replace --regex '^~' $HOME -- $program) 2>/dev/null |
    while read -l --delimiter \t type value description
        switch $type
            case plain
                printf '%%s\t%%s\n' "$flag$value" "$description"
            case file dir
                printf '%%s\n' "$flag"(__fish_complete_path "$value")
        end
    end
end

complete --command %(prog_name)s --no-files --keep-order --arguments '(%(complete_func)s)'
"""

_CURSOR = "\0"
_QUOTED_OR_ESCAPED = re.compile(r"""\\.|'[^']*'|"(?:\\.|[^"\\])*\"""", re.DOTALL)


class _Shell(ShellComplete):
    def get_completion_args(self) -> tuple[list[str], str]:
        # The mark makes a word of its own after a space, so the last word is the one being typed.
        _, *args, typed = split_arg_string(os.environ["COMP_LINE"] + _CURSOR)
        return [os.path.expandvars(arg) for arg in args], typed.removesuffix(_CURSOR)

    def get_completions(self, args: list[str], incomplete: str) -> list[CompletionItem]:
        return [item for item in super().get_completions(args, incomplete) if _can_offer(item)]

    def format_completion(self, item: CompletionItem) -> str:
        return f"{item.type}\t{item.value}\t{_first_sentence(item.help or '')}"


def _can_offer(item: CompletionItem) -> bool:
    """Refuse control characters, and a tape or a file that the command would read as an option."""
    is_option = bool(item.help)  # every option has a help text, and no tape or file has
    return item.value.isprintable() and (is_option or not item.value.startswith("-"))


def _first_sentence(help: str) -> str:
    return " ".join(re.split(r"\.\s|\.$", help)[0].split())


@add_completion_class
class _Bash(_Shell):
    name, source_template = "bash", _BASH

    def get_completions(self, args: list[str], incomplete: str) -> list[CompletionItem]:
        items = super().get_completions(args, incomplete)
        typed = incomplete.split("=", 1)[-1] if incomplete.startswith("--") else incomplete
        words = [item for item in items if item.type == "plain"]
        if not words:
            return items
        if words != items:  # bash offers files by itself only if there is nothing else
            words += filter(_can_offer, _files(typed))
        quoted = ((item.type, _bash_word(item.value[len(typed) :])) for item in words)
        return [CompletionItem(word, type) for type, word in quoted if word is not None]


def _files(start: str) -> Iterator[CompletionItem]:
    for name in sorted(glob.glob(f"{glob.escape(start)}*")):  # noqa: PTH207  (it keeps a "./")
        yield CompletionItem(f"{name}/", "folder") if Path(name).is_dir() else CompletionItem(name)


def _bash_word(rest: str) -> str | None:
    """Return the word that bash is completing with `rest` added, or None if that is not safe.

    Bash starts that word after an open quote, a colon or an equals sign, so it is kept as typed.
    """
    word = os.environ["COMP_WORD"]
    unfinished = _QUOTED_OR_ESCAPED.sub("", os.environ["COMP_LINE"])
    if "'" in unfinished or '"' in unfinished:
        return (
            None if unfinished.endswith("\\") or re.search(r"""['"\\$`!]""", rest) else word + rest
        )
    if unfinished.endswith("\\"):
        word = word.removesuffix("\\")  # it would cancel the first backslash that we add
    return word + re.sub(r"[^\w./-]", r"\\\g<0>", rest)


@add_completion_class
class _Zsh(_Shell):
    name, source_template = "zsh", _ZSH

    def format_completion(self, item: CompletionItem) -> str:
        value = re.sub(r"[\\:]", r"\\\g<0>", item.value)  # as `_describe` wants it
        return super().format_completion(CompletionItem(value, item.type, item.help))


@add_completion_class
class _Fish(_Shell):
    name, source_template = "fish", _FISH


_SHELLS = {shell.name: shell for shell in (_Bash, _Zsh, _Fish)}


@click.command()
@click.argument("shell", type=click.Choice(list(_SHELLS), case_sensitive=False))
@click.pass_context
def completion(ctx: click.Context, shell: str) -> None:
    """Print the script that sets up Tab completion in a shell.

    Tab then completes commands, options, tape names and kinds of fault. Add the line for your shell
    to its startup file. In zsh, it goes after `compinit`.

    \b
      eval "$(tapdeck completion bash)"    # in ~/.bashrc
      eval "$(tapdeck completion zsh)"     # in ~/.zshrc
      tapdeck completion fish | source     # in ~/.config/fish/config.fish
    """
    script = _SHELLS[shell](ctx.find_root().command, {}, "tapdeck", "_TAPDECK_COMPLETE").source()
    click.echo(script.encode(), nl=False)
