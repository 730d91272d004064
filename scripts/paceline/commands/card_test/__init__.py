"""`paceline devices --test`: the whole pipeline on each card, with faults that it must find."""
