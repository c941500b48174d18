# Writes what the library's front page showed, as reader,book,day,borrowed.
# Usage: awk -F, -f make_offers.awk books.csv loans.csv
#
# Each loan was offered beside three other books, which the reader left.

# A number from 0 up to 1, as in make_loans.awk.
function draw() {
    state = state * 16807 % 2147483647
    return state / 2147483647
}

BEGIN {
    state = 2
    print "reader,book,day,borrowed"
}

FNR == 1 { next }

NR == FNR {
    books[++count] = $1
    next
}

{
    print $0 ",1"
    for (left = 3; left > 0;) {
        book = books[1 + int(draw() * count)]
        if (book == $2) continue
        left--
        print $1 "," book "," $3 ",0"
    }
}
