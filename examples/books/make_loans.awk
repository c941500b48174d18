# Writes the made-up loans of a library, as reader,book,day.
# Usage: awk -F, -f make_loans.awk books.csv
#
# Each reader has a favourite shelf and a second one, and now and then takes any book. The books at
# the top of a shelf are borrowed most. No reader borrows a book twice.

# A number from 0 up to 1. Every awk has its own rand(), and this gives them all the same loans.
function draw() {
    state = state * 16807 % 2147483647
    return state / 2147483647
}

function any_shelf() {
    return 1 + int(draw() * shelves)
}

NR > 1 {
    if (!($2 in numbers)) numbers[$2] = ++shelves
    books[numbers[$2], ++sizes[numbers[$2]]] = $1
}

END {
    state = 1
    print "reader,book,day"
    for (reader = 1; reader <= 3000; reader++) {
        favourite = any_shelf()
        second = any_shelf()
        loans = 3 + int(draw() * 6)
        split("", borrowed)
        for (day = 1; loans > 0; day += 1 + int(draw() * 20)) {
            mood = draw()
            shelf = mood < 0.7 ? favourite : mood < 0.93 ? second : any_shelf()
            book = books[shelf, 1 + int(draw() ^ 1.5 * sizes[shelf])]
            if (book in borrowed) continue
            borrowed[book]
            loans--
            print "reader" reader "," book "," day
        }
    }
}
