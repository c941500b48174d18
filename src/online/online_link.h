/* The connections between one party's server and the other's, on a thread of their own.
 *
 * Training's bridge (net/bridge.h) would resend old messages, and gives up on an absent peer. A
 * lookup is worthless once it is late, and a server must outlast any outage. So this keeps no
 * message, and never fails once it has started: it dials again for ever, or takes any number of
 * connections, which lets the other party run several servers. */
#ifndef MUSTER_ONLINE_ONLINE_LINK_H
#define MUSTER_ONLINE_ONLINE_LINK_H

#include "net/listener.h"
#include "online/online.pb-c.h"
#include "party/link.h"

/* The partner keeps its previous half too, until the label holder has moved to the new model. */
#define ONLINE_MODELS 2

typedef struct online_link online_link;

/* The ids of the models that a partner has halves of. */
typedef struct {
    uint64_t ids[ONLINE_MODELS]; /* The newest comes first. */
    size_t count;
} model_ids;

/* One of the other party's servers. Only the link's thread may use it. */
typedef struct {
    channel *channel;
    /* Owns `channel` on the side that listens, and is NULL on the other. */
    listener_client *client;
    online_link *link;
    bool is_greeted;  /* Its hello has come, and was accepted. */
    bool has_room;    /* All that was sent to it had left when this turn of the loop ended. */
    model_ids models; /* From its latest hello. */
} online_peer;

/* What one party does with the link. Its functions run on the link's thread. */
typedef struct {
    bool has_labels;
    void *context; /* The first argument of each function. */
    /* Gets all that a greeted peer sends but its hellos. A failure ends the connection. */
    muster_status (*on_message)(void *context, online_peer *from, const Wire__Online *message,
                                span payload, muster_error *error);
    /* The peer is gone when this returns. May be NULL. */
    void (*on_leave)(void *context, const online_peer *from);
    /* Runs after each turn of the loop, and so after online_link_wake(). May be NULL. */
    void (*after_turn)(void *context, const online_link *link);
} online_handler;

/* Returns before the other party is there. `models` are this party's, if it is the partner. If *out
 * is set, stop it even after a failure. */
MUST_USE muster_status online_link_start(const link_settings *settings, online_handler handler,
                                         model_ids models, online_link **out, muster_error *error);

/* Tells every peer, present or future, of the partner's new models. Safe from any thread. */
void online_link_announce(online_link *self, model_ids models);

/* Has `after_turn` run soon. Safe from any thread. */
void online_link_wake(online_link *self);

/* How many greeted peers there are. Safe from any thread. */
size_t online_link_count(const online_link *self);

/* For the link's thread. The peer that connected last among those that have `model`, or NULL. An
 * older connection may be that of a server that has died without a word. */
online_peer *online_link_find(const online_link *self, uint64_t model);

/* Checks the hello that a party with or without labels has received, and sets *models. */
MUST_USE muster_status online_hello_read(const Wire__OnlineHello *theirs, bool has_labels,
                                         model_ids *models, muster_error *error);

/* Closes every connection. Consumes `self`. Accepts NULL. */
void online_link_stop(online_link *self);

#endif
