openapi: 3.1.0
info:
  title: Brine's HTTP API
  version: 0.2.0
  description: |
    The routes of Salt's `rest_cherrypy`, as `brine-api` serves them. The manual's page on the HTTP API has the
    clients, the kinds of errors and the limits. The routes under `/console` are for the console alone.
  license: {name: Apache-2.0, identifier: Apache-2.0}
servers:
  - url: /
security:
  - header: []
  - cookie: []

paths:
  /:
    get:
      operationId: welcome
      summary: Names the clients that can be used
      security: []
      responses:
        '200':
          description: A browser gets the `app` instead, if one is set.
          content:
            application/json:
              schema:
                type: object
                required: [return, clients]
                properties:
                  return: {const: Welcome}
                  clients: {type: array, items: {$ref: '#/components/schemas/Client'}}
    post:
      operationId: carryOut
      summary: Runs lowstates in order, up to the first that fails
      requestBody: {$ref: '#/components/requestBodies/Lowstates'}
      responses:
        '200': {$ref: '#/components/responses/Results'}
        4XX: {$ref: '#/components/responses/Error'}
        5XX: {$ref: '#/components/responses/Error'}

  /run:
    post:
      operationId: run
      summary: The same, with a token or a password in each lowstate
      security: []
      requestBody: {$ref: '#/components/requestBodies/Lowstates'}
      responses:
        '200': {$ref: '#/components/responses/Results'}
        4XX: {$ref: '#/components/responses/Error'}
        5XX: {$ref: '#/components/responses/Error'}

  /login:
    get:
      operationId: invite
      summary: Asks for a login
      security: []
      responses:
        '200':
          description: The same for everyone.
          content:
            application/json:
              schema:
                type: object
                required: [status, return]
                properties: {status: {type: string}, return: {type: string}}
    post:
      operationId: logIn
      summary: Gives a token, also as a header and as a cookie
      security: []
      requestBody: {$ref: '#/components/requestBodies/Password'}
      responses:
        '200':
          description: The login.
          headers:
            X-Auth-Token: {required: true, schema: {type: string}}
            Set-Cookie: {required: true, schema: {type: string}}
          content:
            application/json:
              schema:
                type: object
                required: [return]
                properties:
                  return: {type: array, minItems: 1, maxItems: 1, items: {$ref: '#/components/schemas/Login'}}
        4XX: {$ref: '#/components/responses/Error'}
        5XX: {$ref: '#/components/responses/Error'}

  /token:
    post:
      operationId: token
      summary: Gives a token, in the body alone
      security: []
      requestBody: {$ref: '#/components/requestBodies/Password'}
      responses:
        '200':
          description: The login.
          content:
            application/json:
              schema: {type: array, minItems: 1, maxItems: 1, items: {$ref: '#/components/schemas/Login'}}
        4XX: {$ref: '#/components/responses/Error'}
        5XX: {$ref: '#/components/responses/Error'}

  /logout:
    get:
      operationId: logOutByGet
      summary: Ends the token, at every master
      responses: &loggedOut
        '200':
          description: No master honours the token any more.
          content:
            application/json:
              schema: {type: object, required: [return], properties: {return: {type: string}}}
        4XX: {$ref: '#/components/responses/Error'}
        5XX: {$ref: '#/components/responses/Error'}
    post:
      operationId: logOut
      summary: Ends the token, at every master
      responses: *loggedOut

  /minions:
    get:
      operationId: allGrains
      summary: Runs grains.items on every minion
      responses: &results
        '200': {$ref: '#/components/responses/Results'}
        4XX: {$ref: '#/components/responses/Error'}
        5XX: {$ref: '#/components/responses/Error'}
    post:
      operationId: startJobs
      summary: Starts jobs, as the client local_async does
      requestBody:
        required: true
        content:
          application/json: &jobs
            schema:
              oneOf:
                - {$ref: '#/components/schemas/Job'}
                - {type: array, minItems: 1, maxItems: 256, items: {$ref: '#/components/schemas/Job'}}
            example: {tgt: 'web*', fun: test.ping}
          application/x-yaml: *jobs
          application/x-www-form-urlencoded:
            schema: {$ref: '#/components/schemas/Job'}
      responses:
        '202':
          description: The jobs are published. One whose target matches nothing is an empty object.
          content:
            application/json:
              schema:
                type: object
                required: [return, _links]
                properties:
                  return:
                    type: array
                    items:
                      type: object
                      properties:
                        jid: {$ref: '#/components/schemas/Jid'}
                        minions: {type: [array, 'null'], items: {type: string}}
                  _links:
                    type: object
                    required: [jobs]
                    properties:
                      jobs: {type: array, items: {type: object, required: [href], properties: {href: {type: string}}}}
          links:
            lookUp:
              operationId: job
              parameters: {jid: '$response.body#/return/0/jid'}
        4XX: {$ref: '#/components/responses/Error'}
        5XX: {$ref: '#/components/responses/Error'}

  /minions/{glob}:
    get:
      operationId: grains
      summary: Runs grains.items on the minions that match
      parameters: [{$ref: '#/components/parameters/Glob'}]
      responses: *results

  /jobs:
    get:
      operationId: jobs
      summary: Lists the job history
      responses:
        '200':
          description: Each job, under its jid.
          content:
            application/json:
              schema:
                type: object
                required: [return]
                properties:
                  return:
                    type: array
                    minItems: 1
                    maxItems: 1
                    items: {type: object, additionalProperties: {$ref: '#/components/schemas/JobInfo'}}
        4XX: {$ref: '#/components/responses/Error'}
        5XX: {$ref: '#/components/responses/Error'}

  /jobs/{jid}:
    get:
      operationId: job
      summary: Gives one job, with the returns that are known now
      parameters:
        - {name: jid, in: path, required: true, schema: {$ref: '#/components/schemas/Jid'}}
      responses:
        '200':
          description: The job, and each return under its minion.
          content:
            application/json:
              schema:
                type: object
                required: [info, return]
                properties:
                  info:
                    type: array
                    minItems: 1
                    maxItems: 1
                    items: {allOf: [{$ref: '#/components/schemas/JobInfo'}], required: [jid, Minions, Result]}
                  return: {type: array, minItems: 1, maxItems: 1, items: {type: object}}
        4XX: {$ref: '#/components/responses/Error'}
        5XX: {$ref: '#/components/responses/Error'}

  /keys:
    get:
      operationId: keys
      summary: Lists every id, by the state of its key
      responses:
        '200':
          description: The ids.
          content:
            application/json:
              schema:
                type: object
                required: [return]
                properties:
                  return:
                    type: object
                    required: [minions, minions_pre, minions_rejected, minions_denied]
                    additionalProperties: {type: array, items: {type: string}}
        4XX: {$ref: '#/components/responses/Error'}
        5XX: {$ref: '#/components/responses/Error'}
    post:
      operationId: generateKey
      summary: Makes a key pair, and accepts its public half
      description: The body may hold a token or a password, in place of the header.
      requestBody:
        required: true
        content:
          application/json: &newKey
            schema:
              allOf: [{$ref: '#/components/schemas/Proof'}]
              required: [mid]
              properties:
                mid: {type: string, description: The minion's id}
                keysize: {type: integer, default: 2048}
                force: {type: boolean, description: Whether to replace a key that has this id}
            example: {mid: db1}
          application/x-yaml: *newKey
          application/x-www-form-urlencoded: *newKey
      responses:
        '200':
          description: A tar file with minion.pub and minion.pem.
          content:
            application/x-tar: {}
        4XX: {$ref: '#/components/responses/Error'}
        5XX: {$ref: '#/components/responses/Error'}

  /keys/{glob}:
    get:
      operationId: fingerprints
      summary: Gives the fingerprints of the keys that match
      parameters: [{$ref: '#/components/parameters/Glob'}]
      responses:
        '200':
          description: Each fingerprint, under its state and its id.
          content:
            application/json:
              schema:
                type: object
                required: [return]
                properties:
                  return:
                    type: object
                    additionalProperties:
                      type: object
                      additionalProperties: {type: string, pattern: '^([0-9a-f]{2}:){31}[0-9a-f]{2}$'}
        4XX: {$ref: '#/components/responses/Error'}
        5XX: {$ref: '#/components/responses/Error'}

  /events:
    get:
      operationId: events
      summary: Sends the cluster's events as they happen
      security:
        - header: []
        - cookie: []
        - query: []
      parameters:
        - {name: cursor, in: query, description: '`now`, or the id of the last event that was read', schema: {type: string}}
        - {name: Last-Event-ID, in: header, description: The same, schema: {type: string}}
      responses:
        '200':
          description: Server-sent events, each with a `tag` and with JSON as its `data`. With a cursor each has an `id`.
          content:
            text/event-stream: {}
        4XX: {$ref: '#/components/responses/Error'}
        5XX: {$ref: '#/components/responses/Error'}

  /hook:
    post:
      operationId: hook
      summary: Sends the body as the event salt/netapi/hook
      requestBody: &hookBody
        content:
          application/json: &post
            schema:
              oneOf:
                - {type: object}
                - {type: array, minItems: 1, maxItems: 256, items: {type: object}}
          application/x-yaml: *post
          application/x-www-form-urlencoded:
            schema: {type: object}
      responses: &hooked
        '200':
          description: A majority of the masters hold the event.
          content:
            application/json:
              schema: {type: object, required: [success], properties: {success: {const: true}}}
        4XX: {$ref: '#/components/responses/Error'}
        5XX: {$ref: '#/components/responses/Error'}

  /hook/{path}:
    post:
      operationId: hookAt
      summary: The same, with the path at the end of the tag
      parameters:
        - {name: path, in: path, required: true, description: It may have slashes., schema: {type: string, minLength: 1}, example: deploy}
      requestBody: *hookBody
      responses: *hooked

  /stats:
    get:
      operationId: stats
      summary: Shows that a token still holds
      responses:
        '200':
          description: An empty object. Brine's figures are its metrics.
          content:
            application/json:
              schema: {type: object}
        4XX: {$ref: '#/components/responses/Error'}
        5XX: {$ref: '#/components/responses/Error'}

  /openapi.yaml:
    get:
      operationId: describe
      summary: Gives this file
      security: []
      responses:
        '200':
          description: This file.
          content:
            application/yaml: {}

components:
  securitySchemes:
    header: {type: apiKey, in: header, name: X-Auth-Token}
    cookie: {type: apiKey, in: cookie, name: session_id}
    query: {type: apiKey, in: query, name: token}

  parameters:
    Glob: {name: glob, in: path, required: true, schema: {type: string, minLength: 1}, example: 'web*'}

  requestBodies:
    Password:
      required: true
      content:
        application/json: &password
          schema: {allOf: [{$ref: '#/components/schemas/Proof'}], required: [username, password, eauth]}
        application/x-yaml: *password
        application/x-www-form-urlencoded: *password
    Lowstates:
      required: true
      content:
        application/json: &lowstates
          schema:
            oneOf:
              - {$ref: '#/components/schemas/Lowstate'}
              - {type: array, minItems: 1, maxItems: 256, items: {$ref: '#/components/schemas/Lowstate'}}
          examples:
            local: {value: {client: local, tgt: 'web*', fun: test.ping}}
            subset: {value: {client: local_subset, tgt: 'web*', fun: test.ping, subset: 1}}
            runner: {value: {client: runner, fun: jobs.list_jobs}}
            background: {value: {client: runner_async, fun: manage.up}}
            wheel: {value: {client: wheel, fun: key.list_all}}
        application/x-yaml: *lowstates
        application/x-www-form-urlencoded:
          schema: {$ref: '#/components/schemas/Lowstate'}

  responses:
    Results:
      description: One result for each lowstate. A batch run has one for each minion.
      content:
        application/json: &resultList
          schema: {type: object, required: [return], properties: {return: {type: array}}}
        application/x-yaml: *resultList
    Error:
      description: The request was not served, or only in part.
      content:
        application/json: &error
          schema:
            type: object
            required: [status, error, return, kind]
            properties:
              status: {type: integer}
              error: {type: string, description: For people}
              return: {type: array, description: The results of what ran before the error}
              kind:
                description: Whether to send the request again. A later release may add kinds; treat those as `failed`.
                enum: [unavailable, no_quorum, limit, needs_upgrade, denied, invalid, not_found, outcome_unknown, partial, failed]
        application/x-yaml: *error

  schemas:
    Client:
      enum: [local, local_async, local_batch, local_subset, runner, runner_async, wheel]
    Jid: {type: string, pattern: '^[0-9]{20}$', examples: ['20260131120000123407']}
    Proof:
      type: object
      properties:
        username: {type: string}
        password: {type: string, format: password}
        eauth: {enum: [pam, file]}
        token: {type: string}
    Call:
      type: object
      required: [fun]
      properties:
        fun:
          description: A job may have a list of functions, and then has a list in `arg` for each.
          oneOf: [{type: string}, {type: array, minItems: 1, items: {type: string}}]
          examples: [test.ping]
        arg: {description: 'The arguments, or one. A text such as `name=value` is a keyword argument.'}
        kwarg:
          description: The keyword arguments, or their JSON or YAML as a text. An empty text or list means none.
          oneOf: [{type: object}, {type: string}, {type: array, maxItems: 0}]
        timeout: {type: [number, string], description: In seconds}
        full_return: {type: [boolean, string]}
        metadata: {type: object}
    Job:
      allOf: [{$ref: '#/components/schemas/Call'}]
      required: [tgt]
      properties:
        tgt: {oneOf: [{type: string}, {type: array, items: {type: string}}], examples: ['web*']}
        tgt_type:
          enum: [glob, list, pcre, grain, grain_pcre, ipcidr, nodegroup, compound, pillar, pillar_pcre]
          default: glob
        delimiter: {type: string, default: ':'}
    Lowstate:
      allOf: [{$ref: '#/components/schemas/Proof'}]
      required: [client]
      oneOf:
        - allOf: [{$ref: '#/components/schemas/Job'}]
          properties:
            client: {enum: [local, local_async]}
        - allOf: [{$ref: '#/components/schemas/Job'}]
          properties:
            client: {const: local_batch}
            batch: {type: [integer, string], default: 10%}
            batch_wait: {type: [number, string]}
            failhard: {type: [boolean, string]}
        - allOf: [{$ref: '#/components/schemas/Job'}]
          properties:
            client: {const: local_subset}
            subset: {type: [integer, string], default: 3}
        - allOf: [{$ref: '#/components/schemas/Call'}]
          description: Every other field is a keyword argument.
          properties:
            client: {enum: [runner, runner_async, wheel]}
    Login:
      type: object
      required: [token, start, expire, user, eauth, perms]
      properties:
        token: {type: string}
        start: {type: number, description: In seconds since 1970}
        expire: {type: number}
        user: {type: string}
        name: {type: string}
        eauth: {enum: [pam, file]}
        perms: {type: array, description: "The user's grants, as the config has them"}
    JobInfo:
      type: object
      required: [Function, Arguments, Target, Target-type, User, StartTime]
      properties:
        jid: {$ref: '#/components/schemas/Jid'}
        Function: {type: [string, array]}
        Arguments: {type: array}
        Target: {type: [string, array]}
        Target-type: {type: string}
        User: {type: string}
        StartTime: {type: string}
        Metadata: {type: object}
        Progress: {type: object, description: 'Of a batch run, a rollout or an orchestration'}
        Outcomes:
          type: object
          properties: {succeeded: {type: integer}, failed: {type: integer}, missing: {type: integer}}
        Minions: {type: array, items: {type: string}}
        Result:
          type: object
          additionalProperties:
            type: object
            required: [return, retcode, success]
            properties: {retcode: {type: integer}, success: {type: boolean}}
        Missing: {type: object, description: Why each of the others has not returned, additionalProperties: {type: string}}
