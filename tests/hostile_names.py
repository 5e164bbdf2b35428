"""Names that HTML, DOT, TeX, a spreadsheet or an encoding could take for something other than text."""

HOSTILE_NAMES = ["<b>x</b>", 'a"b', "$x_1", "=1+1", "größe"]
