# Completes nearshard's commands, options and choices. They are read from its help each time, so
# they are those of the version that is being typed.
# shellcheck shell=bash

_nearshard_offer() {
    mapfile -t COMPREPLY < <(compgen -W "$1" -- "$2")
}

# With no offer, bash completes file names. The arguments are the program, the word, and the one before.
_nearshard() {
    local program=${1/#\~\//$HOME/} word=$2 previous=$3 help options value
    local choices='^[[:alnum:]-]+(\|[[:alnum:]-]+)+$'
    COMPREPLY=()

    if [[ $COMP_CWORD == 1 || ($COMP_CWORD == 2 && $previous == help) ]]; then
        help=$("$program" --help 2>/dev/null | sed -n '/^Commands:/,/^$/s/^  \([a-z-]*\) .*/\1/p')
        _nearshard_offer "$help help --help --version" "$word"
        compopt +o default
        return
    fi

    help=$("$program" help "${COMP_WORDS[1]}" 2>/dev/null) || return 0
    # Each option and its value's name: "-o, --output DIR".
    options=$(sed -n '/^  -/{s/^  //; s/  .*//; p}' <<<"$help")
    # bash takes --name=value for three words.
    [[ $previous != = ]] || previous=${COMP_WORDS[COMP_CWORD - 2]}
    if [[ $previous =~ ^-[[:alnum:]-]+$ ]]; then
        value=$(sed -nE "s/^(-., )?$previous(, [^ ]+)? ([^-].*)/\3/p" <<<"$options")
    fi

    if [[ ${value-} ]]; then
        if [[ $value == *yes/no ]]; then
            _nearshard_offer "yes no" "$word"
        elif [[ $value =~ $choices ]]; then
            _nearshard_offer "${value//|/ }" "$word"
        elif [[ $value == DIR* ]]; then
            compopt +o default -o dirnames
        fi
    elif [[ $word == -* ]]; then
        _nearshard_offer "$(grep -oE -- '--[[:alnum:]-]+' <<<"$options")" "$word"
    else
        # A command such as release has actions: "[OPTIONS] list|show [NAME]".
        value=$(sed -nE '1s/.*\[OPTIONS\] ([a-z]+(\|[a-z]+)+).*/\1/p' <<<"$help")
        if [[ $value && ! " ${COMP_WORDS[*]:2:COMP_CWORD-2} " =~ \ ($value)\  ]]; then
            _nearshard_offer "${value//|/ }" "$word"
        fi
    fi
}

complete -o default -F _nearshard nearshard
