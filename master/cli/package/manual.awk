# Turns the help of one command into a part of the manual page.

function escape(text) {
    gsub(/\\/, "\\e", text)
    gsub(/-/, "\\-", text)
    gsub(/'/, "\\(aq", text)
    gsub(/~/, "\\(ti", text)
    return "\\&" text
}

/^Usage: / { print ".SS \"" escape(substr($0, 8)) "\""; next }
/^Options:$/ { next }
/^$/ { print ".PP"; next }

/^  --/ {
    sub(/^ +/, "")
    gap = index($0 "  ", "  ")
    print ".TP\n\\fB" escape(substr($0, 1, gap - 1)) "\\fR"
    $0 = "    " substr($0, gap)
}
/^    / { sub(/^ +/, ""); if ($0 != "") print escape($0); next }
/^  / { print ".br\n" escape($0); next }
{ print escape($0) }
